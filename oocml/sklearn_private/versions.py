"""Where the oldest scikit-learn that oocml supports behaves differently from the later ones."""

import sklearn

IS_1_8 = sklearn.__version__.startswith("1.8.")
