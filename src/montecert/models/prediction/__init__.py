"""What a fit keeps of its rows, and its predictions for new ones."""

from montecert.models.prediction._linear import Lookup
from montecert.models.prediction._model import Model, Prediction
from montecert.models.prediction._new_rows import Inputs, keep_rows, recipe_of
from montecert.tables import Data, FileFormat

__all__ = ["Data", "FileFormat", "Inputs", "Lookup", "Model", "Prediction", "keep_rows", "recipe_of"]
