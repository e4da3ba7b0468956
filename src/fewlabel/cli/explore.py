"""The commands that look into scenes and images: `map`, `explain` and `similar`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fewlabel.cli.common import Images, ModelFolder, Quiet, begin, load
from fewlabel.cli.options import add_options
from fewlabel.config import CommandOptions, MapOptions, SimilarOptions
from fewlabel.errors import format_count


@add_options(MapOptions, only=["tile", "stride", "stack", "device", "overwrite"])
def map(
    model: ModelFolder,
    scene: Annotated[Path, Argument(metavar="SCENE", help="A GeoTIFF, or any large image.")],
    out: Annotated[Path, Option(metavar="FILE.tif", help="The map to write.")],
    *,
    options: MapOptions,
    quiet: Quiet = False,
) -> None:
    """Classify a large image window by window.

    Beside the map, it writes a picture with a legend, and a table with each class's area.
    """
    reporter = begin(quiet=quiet)
    from fewlabel.mapping.maps import map_scene

    loaded, device = load(model, options)
    map_scene(loaded, scene, out, options, device, reporter)
    reporter.say(f"Wrote {out}, {out.with_suffix('.png')} and {out.with_suffix('.csv')}.")


@add_options(CommandOptions)
def explain(
    model: ModelFolder,
    images: Images,
    out: Annotated[
        Path, Option(metavar="DIR", help="The folder for the heat maps and their page.")
    ],
    *,
    options: CommandOptions,
    quiet: Quiet = False,
) -> None:
    """Draw where the evidence for each image's class lies."""
    reporter = begin(quiet=quiet)
    from fewlabel.data.sources import find_images
    from fewlabel.report import explanations

    folder = explanations.prepare_folder(out, overwrite=options.overwrite)
    loaded, device = load(model, options)
    reading = options.adapt_to(loaded.settings, loaded.preprocessing.bands)
    found = explanations.explain(
        loaded, find_images(images, reporter, None, reading), device, reporter
    )
    explanations.write_explanations(folder, found, loaded.preprocessing.stack)
    reporter.say(f"Wrote {format_count(len(found), 'heat map')}. Open {out / 'index.html'}.")


@add_options(SimilarOptions)
def similar(
    model: ModelFolder,
    images: Images,
    like: Annotated[list[Path], Option(metavar="IMAGE...", help="One or more examples.")],
    out: Annotated[Path, Option(metavar="FILE.csv", help="The table to write, with a picture.")],
    # An option takes a fixed number of values, so those after the first arrive here.
    more: Annotated[list[Path] | None, Argument(metavar="", hidden=True)] = None,
    *,
    options: SimilarOptions,
    quiet: Quiet = False,
) -> None:
    """Find the images that are most like some examples."""
    reporter = begin(quiet=quiet)
    from fewlabel.report.matches import search

    loaded, device = load(model, options)
    matches = search(loaded, images, [*like, *(more or [])], out, options, device, reporter)
    reporter.say(
        f"Wrote {format_count(len(matches), 'image')} to {out} and {out.with_suffix('.png')}."
    )
