"""A run's results as a Markdown table and a chart, and two runs side by side."""

import math
import pathlib
from typing import Any

Run = dict[str, Any]
OURS = ("eager", "stock", "plugin", "floor")
PEERS = {"cv2": "OpenCV", "PIL": "Pillow", "cykooz_resizer": "fast_image_resize", "openvino": "OpenVINO"}
PEERS |= {"scipy": "SciPy", "torch.sparse": "CSR product", "torch.nn.functional": "embedding_bag"}
PEERS |= {"torch_scatter": "torch_scatter"}


def speed_up(row: dict[str, Any]) -> float:
    return min(row[name]["us"] for name in ("eager", "stock") if name in row) / row["plugin"]["us"]


def calls_to_repay(row: dict[str, Any]) -> str:
    """After how many calls compiling with the plugin has paid for itself, against eager."""
    saved = row["eager"]["us"] - row["plugin"]["us"]
    return f"{round(1e6 * row['plugin']['compile_seconds'] / saved, -1):.0f}" if saved > 0 else "never"


def table(header: list[str], rows: list[list[str]]) -> str:
    rule = ["---", *["--:"] * (len(header) - 1)]
    return "".join("| " + " | ".join(cells) + " |\n" for cells in (header, rule, *rows))


def markdown(run: Run) -> str:
    def cells(name: str, row: dict[str, Any]) -> list[str]:
        def each(form: Any, versions: tuple[str, ...] = ("stock", "plugin")) -> list[str]:
            return [form(row[version]) if version in row else "-" for version in versions]

        time = lambda result: f"{result['us']:.0f}" + " (differs)" * (not result.get("right", True))
        return [
            name,
            *each(time, OURS),
            f"**{speed_up(row):.1f}x**",
            ", ".join(f"{title} {time(row[peer])}" for peer, title in PEERS.items() if peer in row),
            " / ".join(each(lambda result: f"{result.get('share', math.nan):.0%}", ("eager", "plugin"))),
            " / ".join(each(lambda result: f"{result['peak_bytes'] / 1e6:.0f}", OURS[:3])),
            " / ".join(each(lambda result: f"{result['kernels']}+{result['aten_calls']}")),
            " / ".join(each(lambda result: f"{result['compile_seconds']:.0f}")),
            calls_to_repay(row),
        ]

    header = ["case", *OURS[:-1], "copy", "speed-up", "peers", "our share", "peak MB", "kernels"]
    header += ["compile s", "repaid after"]
    environment = ", ".join(f"{key} {value}" for key, value in run["environment"].items())
    return f"{environment}\n\n" + table(header, [cells(name, row) for name, row in run["rows"].items()])


def comparison(before: Run, after: Run) -> str:
    """Only ratios within one run can be trusted, so it is the speed-ups that are compared."""
    pairs = {
        name: (speed_up(row), speed_up(after["rows"][name]))
        for name, row in before["rows"].items()
        if name in after["rows"]
    }
    rows = [[name, f"{old:.2f}x", f"{new:.2f}x", f"{new / old - 1:+.0%}"] for name, (old, new) in pairs.items()]
    return table(["case", "before", "after", "change"], rows)


def chart(run: Run, path: pathlib.Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    gains = {name: speed_up(row) for name, row in run["rows"].items()}
    families = list(dict.fromkeys(name.split("/")[0] for name in gains))
    figure = Figure(figsize=(8, 1.2 + 0.24 * len(gains)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(list(gains), list(gains.values()), color=[f"C{families.index(n.split('/')[0])}" for n in gains])
    axes.bar_label(bars, fmt="%.1fx", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(ylim=(len(gains) - 0.4, -0.6), xlabel="speed-up over the faster of eager and stock torch.compile")
    axes.set_title("{device}, {threads} threads, torch {torch}".format(**run["environment"]), fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path)
