"""`make install` and `make deb`, from a clone that is deleted before anything is served."""

import re
import shutil
from pathlib import Path

import pytest
from deploying import (
    ContainedServer,
    check_digit,
    check_openblas,
    clone,
    save_model_that_needs_openblas,
    shell,
)
from harness import Server, wait_for

UNIT = "lib/systemd/system/inferd.service"


def files_under(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    source = clone(folder / "source")
    shell("make", "-C", source, "deb")
    shell("make", "-C", source, "install", f"PREFIX={folder}/a prefix")
    shell("make", "-C", source, "install", f"DESTDIR={folder}/staged")
    shutil.copytree(folder / "staged", folder / "removed")
    (folder / "removed/usr/local/share/inferd/models/mine.onnx").touch()
    shell("make", "-C", source, "uninstall", f"DESTDIR={folder}/removed")
    for path in (source / "build").iterdir():
        if path.suffix in (".deb", ".so"):
            shutil.copy(path, folder)
    shutil.rmtree(source)
    return folder


@pytest.fixture(scope="module")
def package(made):
    (path,) = made.glob("*.deb")
    return path


@pytest.fixture(scope="module")
def system(buildah, package):
    """A bare system that has been given the package, and only what that depends on."""
    container = buildah.bare_container()
    buildah("copy", container, package, "/inferd.deb")
    shell(*buildah.runner(container), "apt-get", "update")
    shell(
        *buildah.runner(container),
        *["apt-get", "install", "-y", "--no-install-recommends", "/inferd.deb"],
    )
    return container


def test_prefix_and_destdir_get_the_same_files(made):
    files = files_under(made / "a prefix")
    assert files_under(made / "staged") == [f"usr/local/{name}" for name in files]
    assert ("lib/inferd/libinferd-cuda.so" in files) == (made / "libinferd-cuda.so").exists()


def test_the_installed_program_serves(made):
    prefix = made / "a prefix"
    with Server(prefix / "share/inferd/models", program=prefix / "bin/inferd") as server:
        check_digit(server)


def test_the_links_stand_for_the_other_servers_and_are_off_the_path(made):
    links = made / "a prefix/lib/inferd/bin"
    assert "--model-repository" in shell(links / "tritonserver", "--help")
    assert "--model_base_path" in shell(links / "tensorflow_model_server", "--help")
    assert files_under(made / "a prefix/bin") == ["inferd"]
    assert not (made / "removed/usr/local/lib/inferd").exists()


def test_uninstall_leaves_only_what_it_did_not_install(made):
    assert files_under(made / "removed") == ["usr/local/share/inferd/models/mine.onnx"]


def test_the_manual_page_renders_with_no_warning(made):
    page = made / "a prefix/share/man/man1/inferd.1"
    assert shell("sh", "-c", 'man --warnings --local-file "$0" 2>&1 >/dev/null', page) == ""


def test_the_package_is_named_for_its_version_and_architecture(made, package):
    version = shell(made / "a prefix/bin/inferd", "--version").split()[1]
    assert package.name == f"inferd_{version}_{shell('dpkg', '--print-architecture').strip()}.deb"


def test_lintian_has_no_complaint(package):
    # The source names no copyright holder.
    ignored = "--suppress-tags=copyright-without-copyright-notice"
    shell("lintian", "--fail-on=error,warning", ignored, package)


def test_the_unit_is_valid_and_hardened(package, tmp_path):
    shell("dpkg-deb", "--extract", package, tmp_path)
    shell("systemd-analyze", "security", "--offline=true", "--threshold=20", tmp_path / UNIT)
    # It checks that the program exists.
    unit = (tmp_path / UNIT).read_text().replace("=/usr/bin/", f"={tmp_path}/usr/bin/")
    (tmp_path / UNIT).write_text(unit)
    assert shell("sh", "-c", 'systemd-analyze verify --man=no "$0" 2>&1', tmp_path / UNIT) == ""


def test_the_units_command_serves_on_a_bare_system(buildah, system):
    root = Path(buildah("mount", system))
    command = re.search("^ExecStart=(.*)", (root / UNIT).read_text(), re.M)[1]
    program, _, models, *flags = command.split()
    runner = buildah.runner(system, "--user=65534")
    with ContainedServer(
        models, *flags, "--drain-delay-ms=0", wrapper=runner, program=program
    ) as server:
        shutil.copytree(root / "usr/share/inferd/models/digits", root / models[1:] / "digits")
        save_model_that_needs_openblas(root / models[1:])
        for name in ("digits", "doubles"):
            wait_for(lambda name=name: server.get(f"/v2/models/{name}/ready").status == 200, name)
        check_digit(server)
        check_openblas(server)


def test_a_purge_leaves_only_the_models(buildah, system):
    root = Path(buildah("mount", system))
    model = root / "var/lib/inferd/models/mine.onnx"
    model.touch()
    shell(*buildah.runner(system), "dpkg", "--purge", "inferd")
    assert model.exists()
    assert not [*root.glob("etc/**/inferd*"), *root.glob("usr/**/inferd*")]
