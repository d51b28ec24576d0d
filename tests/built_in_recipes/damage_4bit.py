"""Run the 4-bit check on real bitsandbytes, intact and with each step damaged in turn.

Usage: python damage_4bit.py CHECK_SCRIPT DEVICE. It prints one verdict for each kind of damage.
"""

import runpy
import sys
from unittest import mock

import bitsandbytes
from bitsandbytes import functional


def one_scale(result):
    result[1].absmax[7] *= 1.001


def many_scales(result):
    result[1].absmax[::3] *= 0.97


def one_code(result):
    result[0][7] ^= 1


def one_value(result):
    result.view(-1)[7] += 2


def not_a_number(result):
    result.view(-1)[7] = float("nan")


DAMAGE = [
    (functional, "quantize_4bit", lambda _result: None),
    (functional, "quantize_4bit", one_scale),
    (functional, "quantize_4bit", many_scales),
    (functional, "quantize_4bit", one_code),
    (functional, "dequantize_4bit", one_value),
    (functional, "gemv_4bit", one_value),
    (bitsandbytes, "matmul_4bit", one_value),
    (bitsandbytes, "matmul_4bit", not_a_number),
]


def damaged(function, damage):
    def call(*arguments, **options):
        result = function(*arguments, **options)
        damage(result)
        return result

    return call


def main(script, device):
    check = runpy.run_path(script)
    for module, name, damage in DAMAGE:
        with mock.patch.object(module, name, damaged(getattr(module, name), damage)):
            try:
                for block_size in check["BLOCK_SIZES"]:
                    check["compare"](device, block_size)
                print("passed")
            except SystemExit as verdict:
                print(verdict)


if __name__ == "__main__":
    main(*sys.argv[1:])
