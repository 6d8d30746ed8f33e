"""set-up.sh, against a fake `az` that keeps a subscription's state in files."""

import shlex
import subprocess

import pytest
from exported import mirror_of_names

TEAM = f"team-x1.azurecr.io/tf-gpu@sha256:{'a' * 64}"
LEGACY, ABAC = "LegacyRegistryPermissions", "AbacRepositoryPermissions"
READER = "Container Registry Repository Reader"
AZ = r"""
cd "$CLOUD"
after() { local want=$1; shift; while [ $# -gt 0 ] && [ "$1" != "$want" ]; do shift; done; echo "${2:-}"; }
name=$(after --name "$@") query=$(after --query "$@") role=$(after --role "$@") scope=$(after --scope "$@")
case "$*" in *" create "* | *" update "* | *" add "*) echo "$*" >>changes ;; esac
case "$*" in
  "account show"*) [ -z "$query" ] || echo me ;;
  configure*) ;;
  "extension show"*) [ -e extension ] ;;
  "extension add"*) : >extension ;;
  "group exists"*) [ -e group ] && echo true || echo false ;;
  "group create"*) : >group ;;
  "ml workspace create"*) [ -e group ] && : >workspace ;;
  "ml workspace show"*)
    [ -e workspace ] || exit 1
    case $query in container_registry) cat workspace ;; identity*) echo its-workspace ;;
      ?*) printf '%s\r\n' "its-$query" ;; esac ;;
  "ml workspace update"*--update-dependent-resources*) after --container-registry "$@" >workspace ;;
  "acr create"*) after --admin-enabled "$@" >"acr-$name"; echo "/registries/$name" ;;
  "resource list"*) [ ! -e "acr-$name" ] || echo "/registries/$name" ;;
  "resource show"*)
    name=$(basename "$(after --ids "$@")")
    case $query in *adminUserEnabled) cat "acr-$name" ;; *loginServer) echo "$name.azurecr.io" ;;
      *roleAssignmentMode) cat "mode-$name" 2>/dev/null || cat mode ;; esac ;;
  "ml compute show"*) [ -e cluster ] && case $query in size) cat size ;; ?*) cat cluster ;; esac ;;
  "ml compute create"*) [ -s workspace ] && grep -q system_assigned "$OLDPWD/$5" && echo its-cluster >cluster
    sed -n 's/^size: //p' "$OLDPWD/$5" | tr a-z A-Z >size ;;
  "ml online-endpoint show"*) [ -e endpoint ] && echo its-endpoint ;;
  "ml online-endpoint create"*) : >endpoint ;;
  "ml online-deployment create"*) cp roles roles-at-deployment ;;
  "ml environment create"* | "ml job create"* | "ml model create"*) ;;
  "role assignment list"*) grep -sx "$(echo "$query" | cut -d "'" -f 2),$role,${scope##*/}" roles || true ;;
  "role assignment create"*) [ ! -e no-owner ] &&
    echo "$(after --assignee-object-id "$@")$(after --assignee "$@"),$role,${scope##*/}" >>roles ;;
  *) echo "unknown: $*" >&2; exit 2 ;;
esac
"""


@pytest.fixture
def cloud(program, tmp_path, monkeypatch):
    program("az", AZ)
    (tmp_path / "cloud").mkdir()
    (tmp_path / "cloud/mode").write_text(LEGACY)
    monkeypatch.setenv("CLOUD", str(tmp_path / "cloud"))
    return tmp_path / "cloud"


def roles(cloud, file="roles"):
    return set((cloud / file).read_text().splitlines())


def set_up(*region, expect=0):
    done = subprocess.run(["bash", "azureml/set-up.sh", "my group", "mine", *region], capture_output=True, text=True)
    assert done.returncode == expect, done.stderr
    return done.stderr if expect else done.stdout.strip()


@pytest.mark.parametrize(("flags", "admin"), [([], "true\n"), (["--compute", "gpus"], "false\n")])
def test_an_empty_subscription_becomes_one_that_can_pull(run, cloud, flags, admin):
    run("azureml", "--set-up-only", *flags)
    assert "add a region" in set_up(expect=2)
    registry = set_up("eastus").removesuffix(".azurecr.io")
    assert registry.isalnum() and (cloud / "workspace").read_text() == f"/registries/{registry}\n"
    assert (cloud / f"acr-{registry}").read_text() == admin
    assert not flags or (cloud / "roles").read_text() == f"its-cluster,AcrPull,{registry}\n"
    changes = (cloud / "changes").read_text()
    assert set_up() == f"{registry}.azurecr.io"
    assert (cloud / "changes").read_text() == changes


def test_a_workspace_with_no_registry_gets_that_of_the_images(run, cloud):
    run("azureml", TEAM)
    (cloud / "workspace").touch()
    (cloud / "acr-team").write_text("true\n")
    assert set_up() == "team.azurecr.io"
    assert "acr create" not in (cloud / "changes").read_text()


@pytest.mark.parametrize(
    ("own", "admin", "message"), [("team", "false", "admin user is off"), ("own", "true", "not from team")]
)
def test_where_serverless_jobs_cannot_pull_a_cluster_can(run, cloud, own, admin, message):
    (cloud / "workspace").write_text(f"/registries/{own}\n")
    for name in (own, "team"):
        (cloud / f"acr-{name}").write_text(admin)
    run("azureml", TEAM)
    assert message in set_up(expect=3)
    run("azureml", TEAM, "--compute", "gpus")
    set_up()
    assert roles(cloud) == {f"its-cluster,AcrPull,{name}" for name in (own, "team")}
    assert (cloud / f"acr-{own}").read_text() == admin


def test_a_cluster_with_no_identity_is_told_how_to_get_one(run, cloud):
    run("azureml", "--set-up-only", "--compute", "gpus")
    for name in ("workspace", "cluster"):
        (cloud / name).touch()
    assert "--identity-type" in set_up(expect=3)


@pytest.fixture
def two_registries(cloud):
    """The workspace's own, and the one with the images."""
    (cloud / "workspace").write_text("/registries/own\n")
    for name in ("own", "team"):
        (cloud / f"acr-{name}").write_text("true")


@pytest.mark.parametrize(("mode", "given"), [(LEGACY, ["AcrPull"]), (ABAC, [READER]), ("", ["AcrPull", READER])])
def test_each_registry_gets_the_role_that_it_honours(run, cloud, two_registries, mode, given):
    (cloud / "mode-team").write_text(mode)
    run("azureml", TEAM, "--compute", "gpus")
    (cloud / "no-owner").touch()
    assert "Cannot give gpus the role" in set_up(expect=3)
    (cloud / "no-owner").unlink()
    set_up()
    assert roles(cloud) == {"its-cluster,AcrPull,own", *(f"its-cluster,{role},team" for role in given)}
    changes = (cloud / "changes").read_text()
    set_up()
    assert (cloud / "changes").read_text() == changes


def test_a_new_registry_with_repository_permissions_can_be_pushed_to(run, cloud):
    (cloud / "mode").write_text(ABAC)
    with mirror_of_names() as variables, pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        run("azureml", "--tf", "2.16.1", "--compute", "gpus")
    registry = set_up("eastus").removesuffix(".azurecr.io")
    given = {"me": "Contributor", "its-workspace": "Writer", "its-cluster": "Reader"}
    assert roles(cloud) == {f"{who},Container Registry Repository {role},{registry}" for who, role in given.items()}


def test_the_printed_commands_let_an_endpoint_pull_before_its_deployment(run, cloud, two_registries):
    (cloud / "mode").write_text(ABAC)
    for line in run("azureml", TEAM, "--compute", "gpus", "--endpoint", "flowers")["commands"]:
        if not line.startswith("#") and "jobs.sh" not in line:
            subprocess.run(shlex.split(line), check=True, capture_output=True)
    assert f"its-endpoint,{READER},team" in roles(cloud, "roles-at-deployment")


def test_a_cluster_of_another_size_than_was_asked_for_is_refused(run, cloud, two_registries):
    run("azureml", TEAM, "--compute", "gpus", "--azure-vm", "NC8as_T4_v3")
    set_up()
    run("azureml", TEAM, "--compute", "gpus", "--azure-vm", "NC24ads_A100_v4")
    assert "not a Standard_NC24ads_A100_v4" in set_up(expect=2)
    run("azureml", TEAM, "--compute", "gpus", "--azure-vm", "NC24ads_A100_v4", "--endpoint", "flowers")
    set_up()
