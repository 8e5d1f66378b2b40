"""What tests share: small files, tiny real models and servers on loopback."""
