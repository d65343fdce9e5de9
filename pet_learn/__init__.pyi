from .recipe import Recipe as Recipe
from .registry import MODELS as MODELS
from .registry import make_recipe as make_recipe
from .scan import Scan as Scan
