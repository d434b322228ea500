"""An SVM beats your logistic regression. Is your optimizer at fault, or your objective?

Data: the Wisconsin breast cancer measurements (Wolberg, Street and Mangasarian), which come with scikit-learn.
"""

import numpy as np
from scipy import optimize
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import scale
from sklearn.svm import LinearSVC

import yearning as yn

features, labels = load_breast_cancer(return_X_y=True)
features, signs = np.c_[scale(features), np.ones(len(labels))], 2 * labels - 1
train, dev = slice(None, None, 2), slice(1, None, 2)


def loss(weights, penalty):
    return np.logaddexp(0, -signs[train] * (features[train] @ weights)).mean() + penalty * weights @ weights


def dev_error(weights):
    return np.mean(np.sign(features[dev] @ weights) != signs[dev])


if __name__ == "__main__":
    svm = LinearSVC(C=0.05, fit_intercept=False).fit(features[train], signs[train]).coef_[0]
    for title, penalty, iterations in (("Stopped after one step", 1e-4, 1), ("Far too much regularization", 5.0, 999)):
        fit = optimize.minimize(loss, np.zeros(len(svm)), (penalty,), "L-BFGS-B", options={"maxiter": iterations})
        print(f"{title}: dev error {dev_error(fit.x):.1%}, against the SVM's {dev_error(svm):.1%}\n")
        objective = lambda weights, penalty=penalty: loss(weights, penalty)  # noqa: E731
        print(yn.verify_objective(objective, found=fit.x, reference=svm, maximize=False), end="\n\n")
