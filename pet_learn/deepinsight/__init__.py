"""DeepInsight: the rows of any table as images, and the networks that read them."""
