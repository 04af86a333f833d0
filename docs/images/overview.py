"""Draw the README's picture: python docs/images/overview.py"""

from pathlib import Path

from matplotlib import pyplot as plt
from PIL import Image
from scipy.spatial.distance import cdist
from sklearn.datasets import load_iris

from qopt_vq import SetCoverClassifier, compress
from qopt_vq.compression import make_correlators
from qopt_vq.problems import SetCoverVQ
from qopt_vq.study import plot_prototypes, plot_qubo, plot_rate_distortion

figure, (qubo_axes, prototype_axes, compression_axes) = plt.subplots(
    1, 3, figsize=(13, 3.8), width_ratios=[1, 1.7, 1.1], layout="constrained"
)
iris = load_iris()
X, y = iris.data, iris.target_names[iris.target]

plot_qubo(SetCoverVQ(cdist(X, X), y, 0.55, "setosa"), ax=qubo_axes)
qubo_axes.set(title="One class's set cover as a QUBO", aspect="auto")

plot_prototypes(SetCoverClassifier(0.55).fit(X, y), X, y, prototype_axes)
prototype_axes.set(title="Prototypes on iris", xlabel="Principal axis 1", ylabel="Principal axis 2")
prototype_axes.set_anchor("N")
legend = prototype_axes.get_legend()
labels = [text.get_text().split("\n")[0] for text in legend.get_texts()]
legend_position = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.23), "ncols": 4}
prototype_axes.legend(
    legend.legend_handles, labels, fontsize=8, frameon=False, **legend_position
).set_in_layout(False)

data = make_correlators()
q2_by_bits = {bits: compress(data, bits=bits, keep=0).q2 for bits in (4, 8, 16, 32, 48, 64)}
plot_rate_distortion(data, {"compress": q2_by_bits}, compression_axes)
compression_axes.set(title="Compressing synthetic correlators")
compression_axes.legend(frameon=False)

figure.get_layout_engine().set(wspace=0.05)
path = Path(__file__).with_suffix(".png")
figure.savefig(path, dpi=110)
Image.open(path).convert("RGB").quantize(255, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)
