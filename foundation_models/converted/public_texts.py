"""Made-up texts on which a converted model is calibrated and checked. Being constants, they reveal nothing."""

CALIBRATION = (
    "Say whether the message is a complaint, a question or praise.\n\n"
    "Message: third time this week the 8:15 is cancelled... seriously?? @citybus #fail\nKind: complaint\n\n"
    "Message: omg best concert EVER :) can't stop smiling, thank u all\nKind: praise\n\n"
    "Message: Does anybody know how to mount a USB disk under Linux? I get error 32.\nKind: question\n\n"
    "The council voted 7 to 2 on Monday to repair the bridge, which was built in 1931 and carries about 4,000 cars a "
    "day. Work is expected to cost $2.5 million. Critics said that the money would be better spent on schools.\n\n"
    "Q: Why do leaves change colour in autumn?\nA: The tree stops making chlorophyll, so other pigments show.\n\n"
    "Dear Sam, I'm so sorry to hear about your father. We are thinking of you; call whenever you like. Love, Jo\n\n"
    "lol no i havent slept yet, exam at 9 and my cat ate my notes http://example.org/a1b2 wish me luck\n\n"
    "For sale: road bike, 56 cm frame, new tyres. The pitcher threw six innings, and the team still lost. "
    "She believes that faith and reason need not conflict. The patient was given 20 mg twice daily."
)
"""The text on which the sizes of a model's activations are measured."""

CHECKS = (
    "Review: The soup was cold and the waiter ignored us for an hour.\nThe reviewer felt",
    "cant wait for the weekend!!! beach with my sisters, then pizza",
    "Astronomers have found water vapour around a planet 120 light years away, a study reports.",
    "Question: My password reset link has expired. What should I do?\nAnswer: Ask for a new one.",
    "Shares fell 4% after the company cut its forecast for the second quarter.",
    "i really miss my old dog today :( the house is so quiet",
    "Preheat the oven, then mix the flour, the butter and two eggs in a large bowl.",
    "Who won the match last night? I fell asleep before the second half.",
)
"""Other texts, on which a converted model must agree with PyTorch."""
