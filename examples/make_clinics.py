"""Write north.csv, south.csv and north-new.csv: made-up patients of two clinics, for docs/sites.md."""

import numpy as np
import pandas as pd

random = np.random.default_rng(0)
effects = random.normal(size=100)
for clinic, patients, usual_risk in (("north", 240, 0), ("south", 280, -1), ("north-new", 5, 0)):
    table = pd.DataFrame(random.normal(size=(patients, len(effects))).round(2)).add_prefix("test_")
    risk = table @ effects + usual_risk + random.normal(size=patients)
    if clinic != "north-new":
        table["readmitted"] = np.where(risk > 0, "yes", "no")
    table.to_csv(f"{clinic}.csv", index=False)
