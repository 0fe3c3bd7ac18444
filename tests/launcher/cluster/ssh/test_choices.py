import pytest

from bireme_jobs.errors import ClusterError, InputError
from bireme_launcher.cluster.ssh import choices
from bireme_launcher.cluster.ssh.host.survey import Survey


def having(*pythons, ips=()):
    return Survey("machine", dict.fromkeys(pythons, "/python"), ips, "/tmp", 1)


@pytest.mark.parametrize("text", ["a,b", "a, b,", " a b ", "a\r\nb\r\n", "\ufeffa\nb", "a,\xa0b"])
def test_hosts_as_people_type_them_or_keep_them_in_a_file(text):
    assert choices.parse_hosts(text) == ["a", "b"]


def test_every_form_that_ssh_takes():
    hosts = [
        "gpu-1.lab",
        "ada@10.0.0.2",
        "ada@corp@b",
        "ssh://ada@c:2222",
        "fd00::1",
        "ssh://[::1]",
    ]
    assert choices.parse_hosts(",".join(hosts)) == hosts


@pytest.mark.parametrize(
    ("text", "why"),
    [
        (" , ", "takes 1 to 256 names"),
        (",".join(f"h{n}" for n in range(257)), "takes 1 to 256 names"),
        ("a,b,a", "names a twice"),
        ("a:2222", "Write ssh://a:2222"),
        ("-v", "no name of a host"),
        ("a;b", "no name of a host"),
        ("gpu[1-4]", "no name of a host"),
        ("a，b", "no name of a host"),
        ("a@" * 50_000, "no name of a host"),
    ],
    ids=lambda text: text[:20],
)
def test_what_is_no_list_of_hosts(text, why):
    with pytest.raises(InputError, match=why):
        choices.parse_hosts(text)


def test_the_python_is_the_heads_default_or_else_one_that_all_have():
    head = having("3.11", "3.13", "3.12")
    assert choices.common_python({"a": head, "b": having("3.12", "3.11")}) == "3.11"
    assert choices.common_python({"a": head, "b": having("3.10", "3.12")}) == "3.12"
    with pytest.raises(ClusterError, match=r"a has 3\.11, 3\.13 and 3\.12; b has 3\.10\."):
        choices.common_python({"a": head, "b": having("3.10")})
    with pytest.raises(ClusterError, match=r"the cluster runs on 3\.10"):
        choices.common_python({"a": head}, running="3.10")


def test_a_private_address_comes_before_a_public_one():
    survey = having(ips=("93.184.216.34", "127.0.0.1", "10.0.0.1", "172.17.0.1"))
    assert choices.candidates(survey) == ["10.0.0.1", "172.17.0.1", "93.184.216.34"]


def test_a_lone_host_takes_the_address_that_ssh_came_to():
    survey = having(ips=("93.184.216.34", "127.0.0.1", "172.17.0.1"))
    ips = {"a": choices.candidates(survey, alone=True)}
    assert choices.common_ips(ips, {"a": set()}) == {"a": "93.184.216.34"}


def test_a_running_node_that_a_new_host_cannot_reach_must_be_started_anew():
    ips, reached = {"a": ["ip-a"], "b": ["ip-b"]}, {"a": {("b", "ip-b")}, "b": set()}
    with pytest.raises(ClusterError, match="down --hosts a` and then `up` with all"):
        choices.common_ips(ips, reached, running={"a"})


def test_each_host_gets_an_address_that_all_the_others_reached():
    ips = {"a": ["docker", "pair", "lan"], "b": ["lan"], "c": ["lan"]}
    reached = {host: {(other, "lan") for other in ips} for host in ips}
    reached["b"].add(("a", "pair"))
    assert choices.common_ips(ips, reached) == dict.fromkeys(ips, "lan")
    assert choices.common_ips({"a": []}, {"a": set()}) == {"a": "127.0.0.1"}


def test_the_host_that_is_cut_off_is_the_one_named():
    ips = {host: [f"ip-{host}"] for host in "abc"}
    with pytest.raises(ClusterError) as caught:
        choices.common_ips(ips, {"a": {("b", "ip-b")}, "b": {("a", "ip-a")}, "c": set()})
    assert caught.value.message == "a and b cannot reach c at ip-c."
