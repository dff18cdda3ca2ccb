"""A Sphinx extension that generates the table of contents and the API reference."""

import inspect
import shutil
import sys
from pathlib import Path

from docs.public_names import list_public_methods, list_public_names

REFERENCE_PAGE = "docs/api"


def build_table_of_contents(readme, page_names):
    """List the pages in the order of the README's last link to each."""
    page_names = sorted(page_names, key=lambda name: (readme.rfind(f"({name}.md)"), name))
    return ["```{toctree}", ":hidden:", "", *page_names, "```"]


def build_entry(path, value):
    if not inspect.isclass(value):
        return [f".. autofunction:: {path}", ""]
    # :members: adds the documented attributes and properties.
    lines = [f".. autoclass:: {path}", "   :members:", ""]
    for name in list_public_methods(value):
        lines += [f"   .. automethod:: {name}", ""]
    return lines


def build_section(package, values):
    """Document the names that the sub-package ``package`` defines."""
    module = f"chainer_reid.{package}"
    if package.startswith("_"):
        lines = [f"## `chainer_reid`: {package[1:]}", "````{eval-rst}"]
    else:
        summary = inspect.getdoc(sys.modules[module]).partition("\n\n")[0]
        lines = [f"## `{module}`", "````{eval-rst}", f".. py:module:: {module}", "", summary, ""]
    lines += [".. py:currentmodule:: None", ".. autosummary::", "   :nosignatures:", ""]
    lines += [*(f"   ~{path}" for path in values), ""]
    for path, value in values.items():
        lines += build_entry(path, value)
    return [*lines, "````"]


def build_reference():
    sections = {}
    for path, value in sorted(list_public_names().items(), key=lambda item: item[0].lower()):
        sections.setdefault(value.__module__.split(".")[1], {})[path] = value
    return [
        line for package in sorted(sections) for line in build_section(package, sections[package])
    ]


def append_generated_content(app, page_name, source):
    if page_name == app.config.root_doc:
        lines = build_table_of_contents(source[0], app.env.found_docs - {page_name})
        source[0] = "\n".join([source[0], *lines])
    elif page_name == REFERENCE_PAGE:
        source[0] = "\n".join([source[0], *build_reference()])


def should_skip_member(app, owner_kind, name, member, is_skipped, options):
    """Skip methods, which ``build_entry`` lists, and the default docstrings of tuple fields."""
    is_default = (getattr(member, "__doc__", None) or "").startswith("Alias for field number")
    is_method = inspect.isfunction(getattr(member, "__func__", member))
    return True if owner_kind == "class" and (is_method or is_default) else None


def resolve_public_name(app, environment, node, content):
    """Resolve a public name from any module, whichever of its import paths the reference uses."""
    if node["refdomain"] != "py":
        return None
    domain = environment.get_domain("py")
    name = node["reftarget"].removeprefix("chainer_reid.")
    package, _, remainder = name.partition(".")
    name = remainder if f"chainer_reid.{package}" in domain.modules else name
    for module in "chainer_reid", *domain.modules:
        target = f"{module}.{name}"
        if target in domain.objects:
            return domain.resolve_xref(
                environment, node["refdoc"], app.builder, "obj", target, node, content
            )
    return None


def write_index_page(app, error):
    root_page = Path(app.outdir, f"{app.config.root_doc}.html")
    if error is None and root_page.exists():
        shutil.copy(root_page, root_page.with_name("index.html"))


def setup(app):
    app.setup_extension("sphinx.ext.autodoc")
    app.connect("source-read", append_generated_content)
    app.connect("autodoc-skip-member", should_skip_member)
    app.connect("missing-reference", resolve_public_name)
    app.connect("build-finished", write_index_page)
