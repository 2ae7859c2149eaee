# The public names. Editors and type checkers read this, and so does `lazy_names`.
from biasvar import augmenters as augmenters
from biasvar import kernels as kernels
from biasvar import metrics as metrics
from biasvar.engine.progress import progress as progress
from biasvar.estimators.augmented import Augmented as Augmented
from biasvar.estimators.bagging import BaggingClassifier as BaggingClassifier
from biasvar.estimators.bagging import BaggingRegressor as BaggingRegressor
from biasvar.estimators.boosting import (
    HistGradientBoostingClassifier as HistGradientBoostingClassifier,
)
from biasvar.estimators.boosting import (
    HistGradientBoostingRegressor as HistGradientBoostingRegressor,
)
from biasvar.estimators.forest import RandomForestClassifier as RandomForestClassifier
from biasvar.estimators.forest import RandomForestRegressor as RandomForestRegressor
from biasvar.estimators.lasso import ElasticNet as ElasticNet
from biasvar.estimators.lasso import Lasso as Lasso
from biasvar.estimators.lasso import LassoCV as LassoCV
from biasvar.estimators.logistic import LogisticRegression as LogisticRegression
from biasvar.estimators.ridge import LinearRegression as LinearRegression
from biasvar.estimators.ridge import Ridge as Ridge
from biasvar.estimators.ridge import RidgeCV as RidgeCV
from biasvar.estimators.search import GridSearchCV as GridSearchCV
from biasvar.estimators.sgd import SGDClassifier as SGDClassifier
from biasvar.estimators.sgd import SGDRegressor as SGDRegressor
from biasvar.estimators.tree import DecisionTreeClassifier as DecisionTreeClassifier
from biasvar.estimators.tree import DecisionTreeRegressor as DecisionTreeRegressor
from biasvar.questions.bootstrap import bootstrap as bootstrap
from biasvar.questions.bootstrap import jackknife as jackknife
from biasvar.questions.bootstrap import sampling_distribution as sampling_distribution
from biasvar.questions.compare import compare as compare
from biasvar.questions.decompose import decompose as decompose
from biasvar.questions.descend import descend as descend
from biasvar.questions.diagnose import diagnose as diagnose
from biasvar.questions.evaluate import evaluate as evaluate
from biasvar.questions.how_many_folds import how_many_folds as how_many_folds
from biasvar.questions.learning_rates import learning_rates as learning_rates
from biasvar.questions.leverage import leverage as leverage
from biasvar.questions.mlxtend_drop_in import bias_variance_decomp as bias_variance_decomp
from biasvar.questions.simulate import simulate as simulate
from biasvar.questions.sklearn_drop_ins import cross_val_predict as cross_val_predict
from biasvar.questions.sklearn_drop_ins import cross_val_score as cross_val_score
from biasvar.questions.sklearn_drop_ins import cross_validate as cross_validate
from biasvar.questions.sklearn_drop_ins import learning_curve as learning_curve
from biasvar.questions.sklearn_drop_ins import validation_curve as validation_curve
from biasvar.questions.sweep import sweep as sweep
