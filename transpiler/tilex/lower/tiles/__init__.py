"""Planning that the tile targets, Triton and TileLang, share."""
