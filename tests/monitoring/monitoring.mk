# The files for Prometheus and Grafana, against a real Prometheus.

.PHONY: test-prometheus

# Unpacked rather than installed, as installing it would start a service.
$(BUILD)/prometheus/ready:
	@rm -rf $(@D) && mkdir -p $(@D)
	cd $(@D) && { apt-get download -qq prometheus || \
		{ $(SUDO) apt-get update -qq && apt-get download -qq prometheus; }; }
	dpkg-deb --extract $(@D)/prometheus_*.deb $(@D)
	touch $@

test-prometheus: deps ## Evaluate the alerts and the dashboard with Prometheus; pytest takes ARGS
	@$(MAKE) all $(BUILD)/libinferd-fake.so $(BUILD)/prometheus/ready $(VENVS)/tests/ready
	PATH="$(abspath $(BUILD))/prometheus/usr/bin:$$PATH" \
		$(call PYTEST,tests) tests/monitoring $(ARGS)
