# Tests of the ways to deploy. Those that use buildah need root.

.PHONY: test-image test-package test-cluster test-rollout test-readme

# A bare system of this machine's release, on which to build the image and install the package.
BARE_SYSTEM := $(BUILD)/deploy/bare.tar
$(BARE_SYSTEM): | deps
	@mkdir -p $(@D)
	. /etc/os-release && mmdebstrap --quiet --variant=apt $$VERSION_CODENAME $@

CLUSTER_TOOLS ?= $(VENVS)/cluster
$(CLUSTER_TOOLS)/bin/kube-apiserver:
	@command -v micromamba >/dev/null || \
		{ echo "Install micromamba, which fetches Kubernetes and Compose."; exit 1; }
	micromamba create --quiet --yes --prefix $(abspath $(CLUSTER_TOOLS)) --channel conda-forge \
		kubernetes-server kubernetes-client etcd docker-compose

# $(call deploy_test,NAMES,VENV)
deploy_test = BARE_SYSTEM=$(abspath $(BARE_SYSTEM)) \
	PATH="$(abspath $(CLUSTER_TOOLS))/bin:$$PATH:/usr/sbin" \
	$(call PYTEST,$2) $(1:%=tests/deploy/test_%.py) $(ARGS)

test-image: MORE_PACKAGES := buildah mmdebstrap procps
test-image: deps $(BARE_SYSTEM) $(VENVS)/tests/ready ## Build the CPU image with buildah, and run it
	$(call deploy_test,image,tests)

test-package: MORE_PACKAGES := buildah mmdebstrap procps git lintian man-db systemd
test-package: deps $(BARE_SYSTEM) $(VENVS)/tests/ready ## Install and package a clone of HEAD
	$(call deploy_test,package,tests)

test-cluster: deps $(CLUSTER_TOOLS)/bin/kube-apiserver ## Validate the Kubernetes and Compose files
	@$(MAKE) $(BUILD)/inferd $(VENVS)/tests/clients/ready
	$(call deploy_test,kubernetes compose,tests/clients)

test-rollout: MORE_PACKAGES := haproxy
test-rollout: deps ## Restart two replicas in turn behind HAProxy, under load
	@$(MAKE) $(BUILD)/inferd $(VENVS)/tests/ready
	$(call deploy_test,rollout,tests)

test-readme: MORE_PACKAGES := buildah mmdebstrap procps git
test-readme: deps $(BARE_SYSTEM) $(VENVS)/tests/ready ## Follow the README of HEAD on a bare system
	$(call deploy_test,readme,tests)
