"""The device's side of the IR: int8 layers, and the operators that cross to them."""
