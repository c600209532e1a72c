"""File formats. Each is read into the same batches of text, so all share one way of typing and counting."""

from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from tallybook.adapters.formats.archives import is_zipped_shapefile, unpacked
from tallybook.adapters.formats.base import Table
from tallybook.adapters.formats.detection import format_of, unclaimed_ending
from tallybook.adapters.formats.expansion import Allowance, opening
from tallybook.adapters.formats.folders import folder_values, open_in_folders
from tallybook.adapters.formats.multipart import is_in_parts, open_parts
from tallybook.adapters.formats.plugin_tables import PluginTable
from tallybook.config.format_plugins import FORMATS, FormatContext, is_foreign
from tallybook.config.table_spec import TableSpec
from tallybook.core.engine import Engine
from tallybook.core.plugins import PluginError
from tallybook.errors import UnreadableError

NO_PLUGIN = "No plugin is installed for the ending"


def open_table(path: Path, source: TableSpec, engine: Engine) -> Table:
    """Open a raw file as a table. A reader may use the engine while it opens, but not while it yields batches."""
    if is_in_parts(path):
        with opening(path):
            return open_parts(path, source, engine, open_file)
    return open_in_folders(folder_values(source), source, partial(open_file, path, engine=engine))


def open_file(path: Path, source: TableSpec, engine: Engine) -> Table:
    """Open one file, which may be packed, without the columns that its folders give."""
    with opening(path):
        table = _open_unpacked(path, source, engine)
        table.allowance = table.allowance or Allowance.current()
    return table


def require_former_plugin(path: Path, source: TableSpec, engine: Engine) -> None:
    """Raise PluginError if a file that this config has read before is unreadable now that its plugin differs."""
    fault = ""
    try:
        with closing(open_table(path, source, engine)) as table:
            if table.match(source).problem():
                fault = f"{table.header_place}Its columns are not found."
            else:
                table.count_records()  # a fault may lie at its end
    except UnreadableError as error:
        fault = str(error)
    names = [source.format.type] if source.format.type else path.name.lower().split(".")[1:]
    if fault and (NO_PLUGIN in fault or any(map(is_foreign, names))):
        advice = "so install its plugin again, in the version that read it, and run again"
        raise PluginError(f"{path.name}: {fault} The file was loaded before, {advice}.")


def _open_unpacked(path: Path, source: TableSpec, engine: Engine) -> Table:
    if is_zipped_shapefile(path, source.format.member):
        return _open_as("shapefile", path, source, engine)
    with ExitStack() as on_failure:
        file = unpacked(path, source.format.member, engine)
        temporary = () if file == path else (file,)
        for scratch in temporary:
            on_failure.callback(scratch.unlink)
        table = _open_detected(file, source, engine)
        on_failure.pop_all()
    table.temporary += temporary
    return table


def _open_detected(path: Path, source: TableSpec, engine: Engine) -> Table:
    """Open a file in its format. If it is taken for CSV only because nothing claims its ending, its faults say so."""
    name, ending = "csv", unclaimed_ending(path, source.format)
    try:
        table = _open_as(name := format_of(path, source.format), path, source, engine)
    except UnreadableError as error:
        if ending and name == "csv":
            raise UnreadableError(f"{error} {NO_PLUGIN} .{ending}.") from None
        raise
    if ending and name == "csv":
        table.header_place += f"{NO_PLUGIN} .{ending}, so the file was read as delimited text. "
    return table


def _open_as(name: str, path: Path, source: TableSpec, engine: Engine) -> Table:
    if not (plugin := FORMATS.find(name)):  # a stored config may name a plugin that has gone
        raise PluginError(f"No plugin for the format {name} is installed. Install it again.")
    if FORMATS.title_of(plugin) or plugin.rewrite:
        return PluginTable(plugin, path, source, engine)
    table: Table = plugin.open(path, FormatContext(None, source, engine))
    return table
