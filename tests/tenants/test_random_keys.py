import re

from tenants.models import installation
from tenants.models.installation import random_key


def test_every_draw_gives_another_key_that_starts_with_a_letter(monkeypatch):
    bounds = []
    monkeypatch.setattr(installation.secrets, "randbelow", lambda bound: bounds.append(bound) or len(bounds) - 1)
    keys = {random_key(3) for _ in range(19 * 27 * 27)}
    assert set(bounds) == {len(keys)} == {19 * 27 * 27}
    assert all(re.fullmatch("[b-z][b-z2-9]{2}", key) and not set(key) & set("eiouyl") for key in keys)
