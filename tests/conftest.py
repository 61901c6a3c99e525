import os
import shutil
from datetime import timedelta
from types import SimpleNamespace

import pytest
from django.core.cache import cache
from django.db import connection
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings

from core.outbound import ssrf
from portal.settings.storages import storages_setting
from portal.sitefile.apply import apply_site
from quotas.models import Cluster as ClusterRow
from quotas.models import PoolChange
from quotas.services.nodes import record_contact
from tenants.auth.principal import Principal
from tenants.models import Installation
from tenants.models.installation import random_key
from tests.events.network import Network
from tests.events.receivers import Receiver
from tests.support import migrated
from tests.support.cast import SITE, Caller
from tests.support.cluster import Cluster, PretendNodes
from tests.support.portals import Demo
from tests.support.snapshots import flush_by_deleting, snapshot
from tests.support.storage import s3_server
from tests.support.waiting import service
from tests.support.workers import Workers
from turnwell.documents import read_document
from workloads.execution import reconciler
from workloads.lifecycle.dispatch import installation_key, local_backend
from workloads.periodic.watcher import Watcher

hypothesis_settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=200, suppress_health_check=list(HealthCheck)
)
hypothesis_settings.load_profile("seeded")


def pytest_itemcollected(item):
    if "transactional_db" in item.fixturenames:
        item.add_marker("database")


@pytest.fixture(scope="session")
def django_db_keepdb(django_db_modify_db_settings):
    """The test database starts as a copy of a migrated one. Django deletes a SQLite file that it is not to keep."""
    test = connection.settings_dict["TEST"]
    if connection.vendor == "sqlite":
        shutil.copyfile(migrated.sqlite_file(), test["NAME"])
        return True
    test["TEMPLATE"] = migrated.postgres_template(service("POSTGRES"))
    return False


@pytest.fixture(scope="session")
def django_db_setup(django_db_setup):
    flush_by_deleting()


@pytest.fixture(autouse=True)
def network(monkeypatch):
    """Whatever address a test gives the portal, its guard asks no real resolver and dials only loopback."""
    network = Network(ssrf.dial)
    monkeypatch.setattr(ssrf, "resolve", network.resolve)
    monkeypatch.setattr(ssrf, "dial", network.dial)
    monkeypatch.setattr(ssrf, "getproxies_environment", lambda: network.proxies)
    return network


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server


@pytest.fixture
def workers(transactional_db, settings, tmp_path):
    settings.DATA_DIR = tmp_path
    settings.STORAGES = storages_setting(tmp_path)
    cache.clear()
    workers = Workers()
    workers.lose_messages()
    yield workers
    local_backend().shut_down(0)


@pytest.fixture(scope="session")
def _cast_copies():
    return []


@pytest.fixture
def cast(workers, _cast_copies):
    """The organisation is built once, and then copied."""
    if _cast_copies:
        _cast_copies[0]()
    else:
        apply_site(Principal.system(), read_document(SITE.encode()))
        workers.deliver()
        PoolChange.objects.all().delete()  # Their ids would clash after a test has migrated the table away and back.
        _cast_copies.append(snapshot())
    record_contact(ClusterRow.objects.get())
    workers.deliver()
    names = "admin", "head", "lead", "owner", "teammate", "viewer", "outsider"
    return SimpleNamespace(**{name: Caller.named(name) for name in names})


@pytest.fixture(scope="session")
def cluster():
    return Cluster(service("KUBECONFIG"))


@pytest.fixture(scope="session")
def portal_kubeconfig(cluster, tmp_path_factory):
    return cluster.portal_kubeconfig(tmp_path_factory.mktemp("cluster") / "kubeconfig")


@pytest.fixture
def pretend(cluster):
    nodes = PretendNodes(cluster)
    yield nodes
    nodes.close()


@pytest.fixture
def on_kubernetes(cast, cluster, pretend, portal_kubeconfig, settings, monkeypatch):
    """The cast's h100 pool becomes the pretend nodes, of which there are none yet. Yields the watcher."""
    settings.LOCAL_BACKEND, settings.KUBECONFIG = False, portal_kubeconfig
    Installation.objects.update(key=random_key(6))  # the last test's namespaces are still being deleted
    monkeypatch.setattr(reconciler, "LOG_TIMEOUT", timedelta())  # a pretend node serves no log
    cast.admin.apply(pools=[{"name": "h100", "selector": pretend.selector}])
    watcher = Watcher()
    watcher.start()
    watcher.wait_for_first_contact(30)
    yield watcher
    watcher.stop()
    cluster.clear(installation_key())


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    with Demo(tmp_path_factory.mktemp("demo")) as portal:
        yield portal.start()


@pytest.fixture(scope="module")
def chromium():
    from tests.support.browsing import launched

    with launched() as browser:
        yield browser


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def shared_data():
    return os.path.abspath(service("DATA"))
