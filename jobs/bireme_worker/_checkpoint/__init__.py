"""`save` and `load`: one checkpoint of a model and its optimizer, wherever their parts are."""
