"""Sphinx's settings. Build from the repository's root: sphinx-build -W -c docs . build/site.

The root is the source directory so that the notebooks in examples/ are pages too, and so that a
relative link works both on the site and on a git host.
"""

import inspect
import shutil
from pathlib import Path

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.config import Config

import pymc_universal

project = "pymc-universal"
release = pymc_universal.__version__

extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "numpydoc"]
root_doc = "docs/index"
include_patterns = ["docs/*.md", "docs/api/*.rst", "examples/*.ipynb"]
exclude_patterns = ["build", ".*"]
templates_path = [str(Path(__file__).parent / "_templates")]  # Autosummary needs it absolute.

myst_heading_anchors = 3
nb_execution_mode = "off"  # The pages show the stored outputs. CI runs the notebooks separately.
nb_merge_streams = True

default_role = "py:obj"
add_module_names = False
autodoc_typehints = "none"  # The docstrings give the types in words.
numpydoc_show_class_members = False
smartquotes = False  # It would curl the quotes of an option such as "auto".
toc_object_entries_show_parents = "hide"

CLASSES = {
    name: public
    for name, public in inspect.getmembers(pymc_universal, inspect.isclass)
    if name in pymc_universal.__all__
}
autosummary_context = {
    "properties": {
        name: [key for key in dir(cls) if isinstance(getattr(cls, key, None), property)]
        for name, cls in CLASSES.items()
    }
}
# The pages of `Summary` and `summary` would be one file on macOS and Windows.
autosummary_filename_map = {
    f"pymc_universal.{name}": f"pymc_universal.{name}-class"
    for name in CLASSES
    if name.lower() in pymc_universal.__all__
}

html_theme = "pydata_sphinx_theme"
html_title = project
html_static_path = ["_static"]
html_css_files = ["site.css"]
html_additional_pages = {"index": "redirect.html"}
html_show_copyright = False
html_copy_source = False
html_sidebars = {"docs/index": [], "examples/tutorial": [], "docs/theory": []}
html_theme_options = {"header_links_before_dropdown": 6, "navbar_align": "left"}

#: The API's sections, each with the modules whose public names it lists. The first match wins.
SECTIONS = {
    "Summaries, comparisons and many tests": ("_workflow",),
    "Tests": ("_universal", "_split", "_invariant", "_likelihood.bounds"),
    "Confidence sets": ("_sets",),
    "Model checks": ("_check",),
    "Prediction": ("_prediction",),
    "Sequential tests": ("_sequential", "_core.sequences"),
    "Randomised experiments": ("_experiments", "_betting.arms"),
    "Means and quantiles": ("_betting",),
    "Simulation and power": ("_simulation",),
    "Splits, estimators and smoothing": ("_core.splits", "_fit"),
    "Errors and warnings": ("_core.errors",),
    "Other": ("",),
}
API_INTRODUCTION = """API
===

Every public name has a page. :doc:`../choosing` says which function answers which question, and
:doc:`../reference` has the shared options, the limits and the file format.

.. toctree::
   :hidden:

   ../reference

.. currentmodule:: pymc_universal
"""


def section_of(name: str) -> str:
    """Return the title under which a public name is listed."""
    module = getattr(pymc_universal, name).__module__.removeprefix("pymc_universal.")
    return next(title for title, modules in SECTIONS.items() if module.startswith(modules))


def write_api_index(app: Sphinx, config: Config) -> None:
    """List `__all__` by section, functions first. Autosummary then writes a page for each name."""
    names = sorted(pymc_universal.__all__, key=lambda name: (name[0].isupper(), name))
    lines = [API_INTRODUCTION]
    for title in SECTIONS:
        listed = [f"   {name}" for name in names if section_of(name) == title]
        if listed:
            lines += [title, "-" * len(title), "", ".. autosummary::", "   :toctree:"]
            lines += [f"   :caption: {title}", "   :nosignatures:", "", *listed, ""]
    folder = Path(app.confdir) / "api"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    (folder / "index.rst").write_text("\n".join(lines), "utf-8")


def link_to(name: str, *content: nodes.Node) -> nodes.Element:
    """Return a link to a public name's page."""
    target = f"pymc_universal.{name}"
    return addnodes.pending_xref("", *content, refdomain="py", reftype="obj", reftarget=target)


def link_public_names(app: Sphinx, doctree: nodes.document) -> None:
    """Link each public name that is in the Markdown's backticks, or that a function returns."""
    if app.env.docname.startswith("docs/api/"):
        for term in doctree.findall(nodes.term):
            if term.astext() in pymc_universal.__all__:
                term[:] = [link_to(term.astext(), nodes.Text(term.astext()))]
        return
    for literal in list(doctree.findall(nodes.literal)):
        is_in_prose = isinstance(literal.parent, nodes.paragraph)
        if is_in_prose and literal.astext() in pymc_universal.__all__:
            literal.replace_self(link_to(literal.astext(), literal.deepcopy()))


def hide_result_constructors(
    app: Sphinx, what: str, name: str, obj: object, *_: object
) -> tuple[str, None] | None:
    """Show no signature for a result, which is returned by a function and never built by hand."""
    if inspect.isclass(obj) and hasattr(obj, "to_datatree"):
        return "", None
    return None


def setup(app: Sphinx) -> None:
    """Connect the functions above."""
    app.connect("config-inited", write_api_index)
    app.connect("doctree-read", link_public_names)
    app.connect("autodoc-process-signature", hide_result_constructors, priority=400)
