"""Does augmentation help when there are few images? Only if the copies could be real digits."""

from sklearn.datasets import load_digits
from sklearn.model_selection import StratifiedShuffleSplit
from sklearn.svm import SVC

import biasvar as bv
from biasvar.augmenters import Flip, Jitter, Rotate, Shift

X, y = load_digits(return_X_y=True)
augmenters = {
    "shift": Shift((8, 8), pixels=0.5, copies=4),
    "rotate": Rotate((8, 8), degrees=10, copies=4),
    "jitter": Jitter(scale=0.3, copies=4),
    "flip": Flip((8, 8)),
}
models = {"none": SVC()} | {name: bv.Augmented(SVC(), a) for name, a in augmenters.items()}

for n_images in (50, 200):
    splits = StratifiedShuffleSplit(10, train_size=n_images, test_size=500, random_state=0)
    result = bv.compare(models, X, y, cv=splits)
    print(
        f"Trained on {n_images} images, accuracy without augmentation: {result.scores['none']:.1%}"
    )
    for name in augmenters:
        wins = (result.fold_scores[name] > result.fold_scores["none"]).sum()
        print(f"  {name:<7}{result.scores[name]:.1%}, better in {wins} of 10 splits")
