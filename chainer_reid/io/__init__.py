"""Reading splits from files of embeddings, distances and labels.

Reading has four steps:

1. ``formats`` parses a file into named arrays or a table.
2. ``roles`` gives each field a role, by the user's ``selection`` or by ``field_names``.
   ``columns`` first groups a table's ``dimensions`` into one field.
3. ``parts`` converts the fields with the validation of ``evaluate``, and ``joining`` aligns the
   rows of one side's files, by name where they have names.
4. ``assembly`` builds the ``Split``. ``unused`` rejects a remaining field that could change the
   score, and ``usage`` lists the role of every field.
"""

from chainer_reid.io.image_sets import read_image_table
from chainer_reid.io.loading import load
from chainer_reid.io.split import Split

__all__ = ["Split", "load", "read_image_table"]
