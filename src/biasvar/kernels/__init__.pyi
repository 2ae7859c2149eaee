# The public names. Editors and type checkers read this, and so does `lazy_names`.
from biasvar.kernels.descent.epoch import descent_state as descent_state
from biasvar.kernels.descent.public import descent_weights as descent_weights
from biasvar.kernels.descent.public import sgd_epoch as sgd_epoch
from biasvar.kernels.losses import HINGE as HINGE
from biasvar.kernels.losses import HUBER as HUBER
from biasvar.kernels.losses import LOG as LOG
from biasvar.kernels.losses import SQUARED as SQUARED
from biasvar.kernels.losses import Loss as Loss
from biasvar.kernels.penalties import Penalty as Penalty
from biasvar.kernels.ridge.public import ridge_leverages as ridge_leverages
from biasvar.kernels.ridge.public import ridge_solve as ridge_solve
from biasvar.kernels.ridge.public import weighted_moments as weighted_moments
from biasvar.kernels.scores.public import f_beta as f_beta
from biasvar.kernels.scores.public import log_loss as log_loss
from biasvar.kernels.scores.public import mean_squared_error as mean_squared_error
from biasvar.kernels.scores.public import roc_auc as roc_auc
from biasvar.kernels.steps import StepRule as StepRule
