"""Works out what a setup.py would do, by interpreting it over a model of Python that can touch nothing."""
