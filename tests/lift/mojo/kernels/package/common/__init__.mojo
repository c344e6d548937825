from .maths import doubled
