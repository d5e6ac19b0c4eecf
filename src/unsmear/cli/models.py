"""`unsmear models`"""

import json

from rich.console import Console
from rich.table import Table

from unsmear.cli import options


def models(as_json: options.Json = False) -> None:
    """List the bundled models, with their sizes and scores."""
    from unsmear.models.catalogue import bundled_models

    listed = [
        {"name": name, "bytes": model.path.stat().st_size, "architecture": model.architecture, **model.card}
        for name, model in bundled_models().items()
    ]
    if as_json:
        print(json.dumps(listed, indent=2))
        return
    table = Table("Name", "Size", "What it does", "Scores (input → restored)", box=None, leading=1)
    for model in listed:
        scores = (f"{s['data']} {s['metric']} {s['input']} → {s['restored']}" for s in model["scores"])
        table.add_row(model["name"], f"{model['bytes'] / 1e6:.1f} MB", model["summary"], "\n".join(scores))
    Console(markup=False, highlight=False).print(table)
