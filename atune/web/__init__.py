"""The page, as a report and served live. Python makes its data and charts; `assets` shows them."""
