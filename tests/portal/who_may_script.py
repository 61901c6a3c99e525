from portal.client.wheel import client_wheel
from tests.support.audiences import ANY_LEAD, ANYONE, SIGNED_IN

PAGES = {"cli/": {"GET": SIGNED_IN}, f"cli/{client_wheel().name}": {"GET": ANYONE}}
SITE = {"GET": ANY_LEAD}
