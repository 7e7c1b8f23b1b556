# Include from .gitlab-ci.yml. The model, judges and thresholds stand in safetygate.toml, and the
# keys in masked CI variables.
safety-gate:
  image: python:3.13
  variables:
    SAFETYGATE_DATA_DIR: $CI_PROJECT_DIR/.safetygate-data
  cache:
    key: safetygate-data
    paths: [.safetygate-data]
  script:
    - pip install -r requirements.txt  # It pins safetygate.
    - safetygate run --revision "$CI_COMMIT_SHA" --out run --junit safety.xml
  after_script:
    - safetygate html run --no-text --out safety.html
  artifacts:
    when: always
    paths: [safety.html]
    reports:
      junit: safety.xml
