"""The models that ``longtail train`` fits."""
