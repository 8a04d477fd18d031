# The status page in a browser.

.PHONY: test-page

$(VENVS)/tests/selenium: tests/page/requirements.txt $(VENVS)/tests/ready
	$(@D)/bin/pip install --quiet -r $<
	touch $@

test-page: MORE_PACKAGES := chromium chromium-driver
test-page: deps ## Drive the status page with headless Chromium; pytest takes ARGS
	@$(MAKE) all $(BUILD)/libinferd-fake.so $(VENVS)/tests/selenium
	$(call PYTEST,tests) tests/page $(ARGS)
