"""Reports: a stored result becomes a `Document`, and that becomes Markdown or HTML.

Not named `report`, which as a submodule would replace the function `bireme.report`.
"""
