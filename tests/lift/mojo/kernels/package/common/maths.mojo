alias real = DType.float32


fn doubled(x: Scalar[real]) -> Scalar[real]:
    twice = x + x
    return twice
