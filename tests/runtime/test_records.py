import numpy as np
from numba import int64

from perwatt.runtime.cache import compiled
from perwatt.runtime.records import Int8, Rows, Struct, struct_at


class Item:
    flag: Int8
    weight: float


class Shelf:
    count: int
    items: Rows[Item]
    sums: Rows[float]


shelf_at = struct_at(Shelf)


def shift_and_sum(address):
    shelf = shelf_at(address)
    for k in range(shelf.count - 1):
        shelf.items[k] = shelf.items[k + 1]
        shelf.sums[0] += shelf.items[k].weight * shelf.items[k].flag
    shelf.count -= 1
    return shelf.count


def test_a_kernel_sees_the_tables_even_after_they_have_grown():
    shelf, kernel = Struct(Shelf), compiled(shift_and_sum, int64(int64))
    shelf.allocate(sums=1)
    shelf.set(count=3, items=[(1, 1.0), (-1, 2.5), (2, 4.0)])
    assert (kernel.call(shelf.address), shelf["sums"][0]) == (2, 5.5)
    shelf.grow(items=1000)
    assert (kernel.call(shelf.address), shelf["sums"][0], shelf["count"]) == (1, 13.5, 1)
    np.testing.assert_array_equal(shelf["items"]["weight"][:4], [4, 4, 4, 0])
