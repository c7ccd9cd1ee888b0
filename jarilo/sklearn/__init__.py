"""Dense nets as scikit-learn's estimators."""

try:
    from sklearn.utils.validation import validate_data  # noqa: F401
except ImportError as error:
    raise ImportError(
        "jarilo.sklearn needs scikit-learn 1.6 or later: pip install '.[sklearn]'"
    ) from error

from jarilo.sklearn.estimators import Classifier, Regressor

__all__ = ["Classifier", "Regressor"]
