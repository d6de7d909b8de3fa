import os
import shutil

import numpy as np
import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

import empress
from tests.remote.conftest import serve  # noqa: F401

MARKUP = "<img src=x onerror=alert(1)><b>"
FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=1360,940",
]


def start_browser():
    assert shutil.which("chromedriver"), "install chromium and chromium-driver"
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in FLAGS + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    return webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))


@pytest.fixture(scope="module")
def browser():
    with start_browser() as driver:
        yield driver


def see(browser, element, text):
    found = browser.find_element(By.ID, element)
    WebDriverWait(browser, 60, 0.05).until(lambda _: text in found.text, f"{text} in #{element}")


def submit(browser, element, text):
    field = browser.find_element(By.ID, element)
    field.clear()
    field.send_keys(text + "\n")


def write_step(run, step):
    with run.step(step, time=step / 10):
        for row in range(4):
            block = np.full((4, 8, 6), 2**63 + 10 * step + row, "u8")
            chunk = empress.write(MARKUP, block, start=(4 * row, 0, 0), shape=(16, 8, 6))
        empress.tag(MARKUP, MARKUP, on=chunk)


def test_the_page_follows_a_running_job_and_answers_queries(browser, serve, path):  # noqa: F811
    with empress.create(path, MARKUP) as run:
        write_step(run, 0)
        server = serve(path)
        browser.get(f"{server.url}/#token={server.token}")
        see(browser, "slice-note", f"{MARKUP}[0:16, 0:8, 2] at step 0: 4 chunks, 0 hits, 1 tag")
        assert server.token not in browser.current_url

        submit(browser, "text", f"chunks where max > {2**63 + 1}")
        see(browser, "results", str(2**63 + 3))
        see(browser, "slice-note", "2 hits")
        write_step(run, 1)
        see(browser, "slice-note", "at step 1: 4 chunks, 4 hits")
        see(browser, "history-note", "in 2 steps")
        see(browser, "count", "rows 1 to 6 of 6")

    submit(browser, "text", f'cells where "{MARKUP}" = {2**63}')
    see(browser, "count", "rows 1 to 100 of 192")
    browser.find_element(By.ID, "next").click()
    see(browser, "count", "rows 101 to 192")
    submit(browser, "text", "tags")
    see(browser, "results", MARKUP)
    browser.find_element(By.CSS_SELECTOR, "tr.placed").click()
    see(browser, "slice-note", "[0:16, 0:8, 3] at step 0")
    submit(browser, "text", "chunks where mux > 1")
    see(browser, "error", 'did you mean "max"')

    assert not browser.find_elements(By.CSS_SELECTOR, "img, b")
    assert not [entry for entry in browser.get_log("browser") if entry["source"] != "network"]


def test_the_page_asks_for_the_token(browser, serve, path):  # noqa: F811
    with empress.create(path, "blast") as run:
        write_step(run, 0)
    server = serve(path)
    browser.get(server.url)
    see(browser, "login", "token")
    submit(browser, "token", "wrong")
    see(browser, "status", "missing or wrong")
    submit(browser, "token", server.token)
    see(browser, "run", "blast")
