"""GPU targets: their ids, the products that they stand for, and those in this machine."""
