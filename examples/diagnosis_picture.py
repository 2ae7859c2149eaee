"""Diagnose a full-depth tree and draw the three pictures. Give a path to save them."""

import sys

from matplotlib.figure import Figure
from sklearn.datasets import load_diabetes

import biasvar as bv

X, y = load_diabetes(return_X_y=True)
diagnosis = bv.diagnose(bv.DecisionTreeRegressor(), X, y)
print(diagnosis.headline, diagnosis.advice, sep="\n")

figure = Figure(figsize=(12.5, 3.9), layout="constrained")
figure.get_layout_engine().set(w_pad=0.1, h_pad=0.08)
figure.suptitle(diagnosis.headline, x=0.005, ha="left")
for ax, kind in zip(figure.subplots(1, 3), ["parts", "remedies", "learning_curve"], strict=True):
    diagnosis.plot(ax, kind=kind)
if __name__ == "__main__" and sys.argv[-1].endswith(".png"):
    figure.savefig(sys.argv[-1], dpi=100)
