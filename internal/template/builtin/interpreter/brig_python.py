"""Runs inside each Python kernel: rich results, variables and seeds."""

import contextlib
import functools
import importlib.util
import json
import os
import random
import sys
import tempfile
from typing import Any

import zmq
from IPython.core.getipython import get_ipython
from IPython.display import display

CHART = "application/vnd.brig.chart+json"
TABLE = "application/vnd.brig.table+json"
MAX_CELLS = 100_000
MAX_JSON_BYTES = 4 << 20
MAX_SAVED_IMAGES = 16

saved_images = 0


def install() -> None:
    shell: Any = get_ipython()
    shell.events.register("pre_run_cell", before_cell)
    close_port(shell.kernel)
    plain_format = shell.display_formatter.format

    def rich_format(value: object, *args: Any, **kwargs: Any) -> Any:
        data, metadata = plain_format(value, *args, **kwargs)
        if data:
            # A result is worth having without its extra forms.
            with contextlib.suppress(Exception):
                data = extra_forms(value) | data
        return data, metadata

    shell.display_formatter.format = rich_format
    # A kernel of another environment may lack the libraries.
    with contextlib.suppress(ImportError):
        show_images()
        if not os.environ.get("BRIG_SANDBOX_ID"):
            warm_up(shell)


def close_port(kernel: Any) -> None:
    """Moves ipykernel's one TCP socket, to which forked children send their output, to a Unix socket."""
    thread = kernel.iopub_thread
    if not hasattr(thread, "_pipe_in"):
        return
    address = f"ipc://@brig-output-{os.urandom(8).hex()}"

    def rebind() -> None:
        thread._pipe_in.socket.unbind(f"tcp://127.0.0.1:{thread._pipe_port}")
        thread._pipe_in.socket.bind(address)
        # ZeroMQ signals edges, and the calls above may have taken one.
        thread._pipe_in.flush()

    def connect() -> tuple[Any, Any]:
        context = zmq.Context()
        socket = context.socket(zmq.PUSH)
        socket.linger = 3000
        socket.connect(address)
        return context, socket

    thread.schedule(rebind)
    thread._setup_pipe_out = connect


def before_cell(_info: object) -> None:
    global saved_images
    saved_images = 0
    shell: Any = get_ipython()
    request = shell.kernel.get_parent().get("metadata", {}).pop("brig", {})
    for name, value in request.get("env", {}).items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    if request.get("reseed"):
        reseed()


def reseed() -> None:
    random.seed()
    vars(tempfile)["_name_sequence"] = None
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if ssl := sys.modules.get("ssl"):
        ssl.RAND_add(os.urandom(48), 48.0)
    if torch := sys.modules.get("torch"):
        torch.seed()


def is_instance(value: object, module: str, name: str) -> bool:
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def extra_forms(value: Any) -> dict[str, Any]:
    if is_instance(value, "matplotlib.figure", "Figure"):
        return {CHART: chart_reader()(value)}
    if is_instance(value, "pandas", "DataFrame") and value.size <= MAX_CELLS:
        rows = json.loads(value.to_json(orient="values", date_format="iso", double_precision=15, default_handler=str))
        return {TABLE: {str(name): [row[i] for row in rows] for i, name in enumerate(value.columns)}}
    if isinstance(value, (dict, list)) and len(value) <= MAX_CELLS:
        text = json.dumps(value, default=lambda item: item.tolist())
        if len(text) <= MAX_JSON_BYTES:
            return {"application/json": json.loads(text, parse_constant=lambda _: None)}
    return {}


def show_images() -> None:
    """Makes a Pillow image a result when it is shown, or saved to a file."""
    image: Any = importlib.import_module("PIL.Image").Image
    plain_save = image.save

    def save(self: object, fp: object, *args: Any, **kwargs: Any) -> None:
        global saved_images
        plain_save(self, fp, *args, **kwargs)
        from_cell = sys._getframe(1).f_globals.get("__name__") == "__main__"
        if from_cell and isinstance(fp, (str, os.PathLike)) and saved_images < MAX_SAVED_IMAGES:
            saved_images += 1
            display(self)

    image.save = save
    image.show = lambda self, title=None: display(self)


@functools.cache
def chart_reader() -> Any:
    """Loads the reader on first use, since it imports Matplotlib."""
    spec: Any = importlib.util.spec_from_file_location("brig_charts", os.path.join(os.path.dirname(__file__), "brig_charts.py"))
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.describe_figure


def warm_up(shell: Any) -> None:
    """Does once what most cells do, so that the template's snapshot has it all loaded."""
    frame = importlib.import_module("pandas").DataFrame({"a": [1, 2], "b": [0.5, 1.5]})
    shell.display_formatter.format(frame.groupby("a").sum().describe())
    shell.display_formatter.format(frame.plot().figure)
    importlib.import_module("matplotlib.pyplot").close("all")
    try:
        frame["missing"]
    except KeyError:
        shell.InteractiveTB.structured_traceback(*sys.exc_info())
