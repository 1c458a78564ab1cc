"""These are Sphinx's settings. `make site` builds the manual into build/site."""

import inspect
import logging
import re
import typing
from pathlib import Path

from docutils import nodes
from docutils.utils.math import MathError
from docutils.utils.math.latex2mathml import tex2mathml
from jupyter_client import KernelManager
from sphinx.util.logging import getLogger

import iclab

project = html_title = "iclab"
release = iclab.__version__
extensions = [
    "myst_nb",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
    "sphinx_copybutton",
]

# Pages are Markdown as GitHub reads it.
smartquotes_action = "D"  # dashes only: a quote may be a prime
myst_heading_anchors = 4
myst_fence_as_directive = ["math"]

# The tutorial's pages are Jupytext notebooks, and each runs in an empty folder.
source_suffix = {".nb.md": "myst-nb", ".md": "myst-nb"}
nb_custom_formats = {".nb.md": ["jupytext.reads", {"fmt": "md"}]}
nb_execution_mode = "force"
nb_execution_in_temp = True
nb_execution_raise_on_error = True
nb_execution_timeout = 300
nb_merge_streams = True
KernelManager.transport_encryption.default_value = (
    "auto"  # kernels warn without it, and MyST-NB has no setting
)
logging.basicConfig(
    level=logging.WARNING
)  # before the theme's Pygments styles set it to INFO

default_role = "literal"  # docstrings mark code as Markdown does
autodoc_default_options = {
    "members": True,
    "inherited-members": "object, BaseException, tuple",
}
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_use_ivar = True
napoleon_attr_annotations = False  # they would show private paths
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_static_path = ["site"]
html_css_files = ["manual.css"]
html_show_copyright = False
html_show_search_summary = (
    False  # it fetches pages, which a site opened from its files may not
)
html_search_scorer = str(Path(__file__).with_name("site") / "scorer.js")
html_math_renderer = "mathml"

INDEX = re.compile(
    r"(?<=\S)_([a-z\dν]{1,2}|ICL|IDG|scalar|align|\([^)]+\))(?![a-z\d_])|\^(−?\w)"
)
NUMBERED = re.compile(r"\b([ackrWσφ]|df)(\d)\b")  # as in k2 and σ0
# This gives the API's name for each annotation that is not one of iclab's classes.
RETURNED = {
    "DataFrame": "A pandas DataFrame.",
    "Figure": "The Matplotlib figure.",
    "ndarray": "An array.",
    "float": "A number.",
}


def mathml(tex, is_block):
    """Convert TeX with Docutils, after spelling out what Docutils would misread."""
    tex = re.sub(
        r"\\[bB]igg?[lr]?\b", "", tex
    )  # it garbles sized brackets that span rows
    tex = re.sub(r"(frac)(\d)(\d)", r"\1{\2}{\3}", tex)
    tex = re.sub(
        r"\\(?:dot|hat|tilde) ?(?:\\[a-z]+|\w)(?=_)", r"{\g<0>{}}", tex
    )  # or the index goes below
    formula = tex2mathml(tex, as_block=is_block).replace(
        "<mo>&Apply", '<mo class="apply">&Apply'
    )
    return re.sub("<mo>([⟨⟩])", r'<mo stretchy="false">\1', formula).replace(
        ">'<", ">′<"
    )


def write_mathml(writer, node):
    """Use MathML, which browsers typeset without any script or font of ours."""
    is_block = isinstance(node, nodes.math_block)
    try:
        formula = mathml(node.astext(), is_block)
        writer.body.append(
            f'<div class="formula">{formula}</div>' if is_block else formula
        )
    except MathError as error:
        getLogger(__name__).warning(str(error), location=node)
    raise nodes.SkipNode


def typeset_indices(app, tree, name):
    """Lower and raise the indices of plain symbols in prose, such as x_q and Σ^½."""
    for text in list(tree.findall(nodes.Text)):
        if (
            isinstance(text.parent, nodes.paragraph)
            and len(parts := INDEX.split(NUMBERED.sub(r"\1_\2", text))) > 1
        ):
            typeset = [nodes.Text(parts[0])]
            for lowered, raised, rest in zip(
                parts[1::3], parts[2::3], parts[3::3], strict=True
            ):
                index = (
                    nodes.subscript(text=lowered.strip("()"))
                    if lowered
                    else nodes.superscript(text=raised)
                )
                typeset += [index, nodes.Text(rest)]
            text.parent.replace(text, typeset)


def link_pictures(app, tree, name):
    """Give each picture a width, so that Sphinx links it to its full-size file."""
    for image in tree.findall(nodes.image):
        image["width"] = "100%"


def omit_constructor(app, what, name, value, options, signature, returned):
    """Users receive results and trained models, and never build them."""
    if what == "class" and (
        hasattr(value, "_repr_html_") or value is iclab.TrainedModel
    ):
        return "", None
    return None


def plain_docstring(app, what, name, value, options, lines):
    """Keep a bar from being read as markup, and cut a module to its summary."""
    if what == "module":
        del lines[1:]
    for index, line in enumerate(lines):
        if not line.lstrip().startswith((">>>", "...")):
            lines[index] = re.sub(
                r"(`[^`]*`)|\|", lambda found: found[1] or r"\|", line
            )


def omit_tuple_fields(app, what, name, value, skip, options):
    """Skip a named tuple's fields, which the docstring of its class describes."""
    if (getattr(value, "__doc__", None) or "").startswith("Alias for field number"):
        return True
    return None


def public_names():
    modules = [
        iclab,
        *filter(inspect.ismodule, (getattr(iclab, name) for name in iclab.__all__)),
    ]
    return {
        id(getattr(module, name)): f"{module.__name__}.{name}"
        for module in modules
        for name in module.__all__
    }


def say_what_is_returned(app, what, name, value, options, lines):
    """From the annotation, with a link to the result's class."""
    returned = (
        getattr(value, "__annotations__", {}).get("return")
        if what in ("function", "method")
        else None
    )
    kinds, names = [returned, *typing.get_args(returned)], public_names()
    if links := [f":class:`~{names[id(kind)]}`" for kind in kinds if id(kind) in names]:
        text = ("Each batch as " if "Iterator" in str(returned) else "") + " or ".join(
            links
        )
    else:
        text = RETURNED.get(
            str(getattr(returned, "__name__", returned)).rpartition(".")[2]
        )
    if text:
        field = (
            "rtype"
            if any(line.startswith(":returns:") for line in lines)
            else "returns"
        )
        lines += ["", f":{field}: {text}"]


def add_common_fields(app, what, name, value, options, lines):
    """Those of every result, after its own."""
    common = {
        "experiment": "What it answers for.",
        "warnings": "Each reason not to trust it, with its code.",
    }
    own = [index for index, line in enumerate(lines) if line.startswith(":ivar ")]
    if own and what == "class":
        fields = getattr(value, "__dataclass_fields__", {})
        lacking = [
            key
            for key in common
            if key in fields and not any(f":ivar {key}:" in line for line in lines)
        ]
        end = next(
            (
                at
                for at in range(own[-1] + 1, len(lines))
                if not lines[at].startswith(" ")
            ),
            len(lines),
        )
        lines[end:end] = [f":ivar {key}: {common[key]}" for key in lacking]


def front_page(app, name, source):
    """The README opens the site, with its links as seen from this folder."""
    if name == "index":
        readme = Path(app.srcdir, "../README.md").read_text(encoding="utf-8")
        readme = re.sub(r"\]\((?!https:|#)", "](../", readme).replace(
            "../CHANGELOG.md", "changelog.md"
        )
        source[0] = readme.replace("](../docs/", "](") + "\n" + source[0]


def setup(app):
    app.add_html_math_renderer("mathml", (write_mathml, None), (write_mathml, None))
    app.connect("autodoc-skip-member", omit_tuple_fields)
    app.connect("autodoc-process-signature", omit_constructor)
    app.connect("autodoc-process-docstring", plain_docstring)
    app.connect("autodoc-process-docstring", say_what_is_returned)
    app.connect("autodoc-process-docstring", add_common_fields)
    app.connect("source-read", front_page)
    app.connect("doctree-resolved", typeset_indices)
    app.connect("doctree-resolved", link_pictures)
