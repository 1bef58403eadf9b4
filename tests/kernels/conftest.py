import pytest
from support import need_module


@pytest.fixture(scope="module", autouse=True)
def own_cache(tmp_path_factory):
    """Triton keeps what it compiles in the user's home."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.mktemp("triton")))
        patch.setenv("TRITON_DEFAULT_FP_FUSION", "1")
        yield


@pytest.fixture
def through_file(monkeypatch):
    """Has each launch run what a function makes of the kernel's source."""
    launches, frontend = map(
        need_module, ("nanpass.torch.record.launch_hooks", "nanpass.torch.triton.frontend")
    )

    def install(make_text):
        def ttir(binding):
            types = dict(zip(binding.named, binding.types))
            return make_text(frontend.ASTSource(binding.kernel, types, binding._constants()))

        monkeypatch.setattr(launches, "_kernels", {})
        monkeypatch.setattr(frontend.Binding, "ttir", ttir)

    return install
