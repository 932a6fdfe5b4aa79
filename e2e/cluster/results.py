import hashlib


def undisturbed_digest(index, steps):
    """What the light side task has computed after so many steps."""
    digest = str(index)
    for _ in range(steps):
        digest = hashlib.sha256(digest.encode()).hexdigest()
    return digest
