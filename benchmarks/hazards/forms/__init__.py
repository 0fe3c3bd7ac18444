"""Every hazard. One that wraps the command goes round those that are listed before it."""

from . import builds, checkouts, commits, ignored, imports, noise, suites

FORMS = [
    form
    for module in (commits, suites, noise, ignored, checkouts, builds, imports)
    for form in module.FORMS
]
KINDS = list(dict.fromkeys(form.kind for form in FORMS))
