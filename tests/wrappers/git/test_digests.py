import hashlib

from sandboxmount.wrappers.git.digests import digest_of


def test_an_index_is_hashed_once_and_not_taken_for_another_with_its_checksum():
    one, other = b"a" + bytes(100), b"b" + bytes(100)
    assert digest_of(one) is digest_of(b"a" + bytes(len(one) - 1))
    assert digest_of(other) == hashlib.sha256(other).digest()
