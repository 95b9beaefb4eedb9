import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # idle threads would spin on the other test process's core

import shutil

import pytest
from logs import hurry

import gcvqae


@pytest.fixture(scope="session")
def shop():
    return gcvqae.sample_shop(600)


@pytest.fixture(scope="session")
def unordered_shop():
    return gcvqae.sample_shop(600).without_order()


@pytest.fixture(scope="session")
def shop_model(shop):
    with pytest.MonkeyPatch.context() as patch:
        hurry(patch)
        return gcvqae.train(shop)


@pytest.fixture(scope="session")
def shop_file(shop_model, tmp_path_factory):
    shop_model.save(path := tmp_path_factory.mktemp("shop") / "shop.gcvqae")
    return path


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """A page in headless Chromium, which fails the test if it logs an error."""
    page, errors = browser.new_page(), []
    page.on("pageerror", errors.append)
    page.on("dialog", errors.append)
    yield page
    page.close()
    assert not errors
