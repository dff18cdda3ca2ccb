"""The docstrings from which the API reference is generated."""

import dataclasses
import doctest
import inspect
import re

import pytest

from docs.public_names import list_public_methods, list_public_names

PUBLIC_NAMES = list_public_names()
CLASSES = {path: value for path, value in PUBLIC_NAMES.items() if inspect.isclass(value)}
FUNCTIONS = {path: value for path, value in PUBLIC_NAMES.items() if inspect.isfunction(value)} | {
    f"{path}.{name}": method
    for path, cls in CLASSES.items()
    for name, method in list_public_methods(cls).items()
}


def read_section(value, title):
    """Return the body of a section of ``value``'s own docstring, or an empty string."""
    match = re.search(
        rf"^{title}:\n((?: +.*\n|\n)+)", inspect.cleandoc(value.__doc__ or "") + "\n", re.M
    )
    return match[1].strip("\n") if match else ""


def list_entries(value, title):
    """Return the names that a section describes. An entry may have several: ``a, b: ...``."""
    headings = re.findall(
        r"^ {4}([*\w][*\w, ]*?)(?: \(.*?\))?:\s", read_section(value, title), re.M
    )
    return {name.strip("* ") for heading in headings for name in heading.split(",")}


def list_parameters(value):
    return set(inspect.signature(value).parameters) - {"self", "cls"}


def is_record(cls):
    return dataclasses.is_dataclass(cls) or issubclass(cls, tuple)


def test_list_entries_continuation_lines_and_other_sections_are_excluded():
    def function():
        """Summary.

        Args:
            first: Text.
                continuation: Text.
            second, third (int): Text.

            **options: Text.

        Returns:
            output: Text.
        """

    assert list_entries(function, "Args") == {"first", "second", "third", "options"}


@pytest.mark.parametrize("path", PUBLIC_NAMES)
def test_public_name_has_doctest(path):
    assert doctest.DocTestParser().get_examples(PUBLIC_NAMES[path].__doc__ or "")


@pytest.mark.parametrize("path", FUNCTIONS)
def test_function_documents_its_parameters_and_return_value(path):
    function = FUNCTIONS[path]
    assert function.__doc__
    assert list_entries(function, "Args") == list_parameters(function)
    if inspect.signature(function).return_annotation not in (None, "None"):
        assert read_section(function, "(?:Returns|Yields)")


@pytest.mark.parametrize("path", CLASSES)
def test_class_documents_its_parameters(path):
    cls = CLASSES[path]
    documented = list_entries(cls, "Args")
    assert documented <= list_parameters(cls)
    if is_record(cls):  # its parameters are its attributes
        documented |= list_entries(cls, "Attributes")
    assert list_parameters(cls) <= documented
