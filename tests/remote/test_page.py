import base64

import httpx
import numpy as np
import pytest

import empress

FIELD = np.random.default_rng(0).random((5, 1100, 7))


@pytest.fixture(scope="module")
def client(serve_for_module, tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "out.empress"
    with empress.create(path, "secret-name") as run, run.step(0):
        empress.write("field", FIELD)
        empress.write("gappy", np.array([0, 1, 2]), start=(1,), shape=(5,))
        empress.write("scalar", 3 + 4j)
    server = serve_for_module(path)
    headers = {"authorization": f"Bearer {server.token}"}
    with httpx.Client(base_url=server.url, headers=headers, trust_env=False) as client:
        yield client


def picture(client, var, **plane):
    found = client.post(
        "/v1/slice", json={"run": "secret-name", "var": var, "step": 0, **plane}
    ).json()
    levels = np.frombuffer(base64.b64decode(found["levels"]), np.uint8)
    return found, levels.reshape(found["height"], found["width"])


def test_without_the_token_the_page_is_a_refusal_that_holds_no_data(client):
    refused, allowed = client.get("/", headers={"authorization": ""}), client.get("/")
    assert (refused.status_code, allowed.status_code) == (401, 200)
    assert refused.text == allowed.text
    assert "secret-name" not in refused.text
    assert "default-src 'none'" in refused.headers["content-security-policy"]
    assert client.post("/v1/slice", json={}, headers={"authorization": ""}).status_code == 401


@pytest.mark.parametrize(
    ("axes", "at", "plane"), [([0, 2], [], np.s_[:, 549]), ([1, 2], [3], np.s_[3, ::3, ::3])]
)
def test_a_slice_shows_the_values_at_a_bounded_size(client, axes, at, plane):
    found, levels = picture(client, "field", axes=axes, at=at)
    assert (found["low"], found["high"]) == (FIELD[plane].min(), FIELD[plane].max())
    shown = found["low"] + levels / 254 * (found["high"] - found["low"])
    np.testing.assert_allclose(shown, FIELD[plane], atol=1 / 500)


def test_cells_that_nobody_wrote_differ_from_zeros(client):
    assert picture(client, "gappy", axes=[0])[1].tolist() == [[255, 0, 127, 254, 255]]
    assert picture(client, "scalar", axes=[])[0]["high"] == 5


@pytest.mark.parametrize("axes", [[], [0, 0], [0, 3], [0, 1, 2]])
def test_a_slice_along_the_wrong_axes_is_refused(client, axes):
    response = client.post(
        "/v1/slice", json={"run": "secret-name", "var": "field", "step": 0, "axes": axes}
    )
    assert response.status_code == 400
    assert "2 of its 3 axes" in response.json()["message"]
