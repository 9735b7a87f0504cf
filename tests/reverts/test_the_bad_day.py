"""One command undoes a bad agent's day, here and on a peer, and another brings it back."""

from neotoma import Client
from tests.cli.conftest import Cli
from tests.peers.sites import Sites, converge
from tests.reverts import bad_day


def test_one_command_leaves_no_entity_wrong_on_either_peer(
    server, shared_server, entity_type, capsys
):
    def revert(*arguments):
        place = ("--address", server.address, "--data-dir", server.data_dir, "--space", entity_type)
        return Cli(capsys).json(*arguments, *place)

    with Sites(entity_type) as sites, Sites(f"{entity_type}-spared") as elsewhere:
        home, peer = sites.open("home", server), sites.open("peer", shared_server)
        home.link(peer)
        spared = elsewhere.open("spared", server)  # It never meets the rogue.
        made = bad_day.set_up(home.client)
        bad_day.set_up(spared.client)
        converge(home, peer)
        key = server.agent("rogue").session.key
        home.client.register_key("rogue", key.public_key, allow=bad_day.GRANTS)

        def work_honestly(turn):
            for site in (peer if turn % 2 else home, spared):
                bad_day.work_honestly(site.client, turn)
            converge(home, peer)

        with Client(server.address, key=key, space=entity_type, data_dir=server.data_dir) as rogue:
            bad_day.go_wrong(rogue, made, work_honestly)
        converge(home, peer)
        damage, damaged = home.client.digest().digest, bad_day.state_of(peer.client)
        right = bad_day.state_of(spared.client)
        assert sum(damaged[0].get(name) != state for name, state in right[0].items()) > 150

        done = revert("revert", "--writer", "rogue", "--yes")
        converge(home, peer)

        assert done["observation_count"] == 501
        assert done["schema_types"] == [bad_day.TYPE]
        assert "during_merge" in {each["reliance"] for each in done["dependents"]}
        # Two honest writers disagree where one, in the spared space, only changes its mind.
        for site in (home, peer):
            entities, *rest = bad_day.state_of(site.client)
            assert {name: state[:3] for name, state in entities.items()} == {
                name: state[:3] for name, state in right[0].items()
            }
            assert rest == list(right[1:])
            assert not site.client.search("spam", wait_seconds=30).hits
            assert site.client.verify().sound

        revert("unrevert", done["revert_id"])
        converge(home, peer)

        assert peer.client.digest().digest == damage
        assert bad_day.state_of(peer.client) == damaged
