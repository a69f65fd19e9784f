about: "Maven Central and the Gradle plugin portal, read-only"
without_key:
  - host: [repo.maven.apache.org, repo1.maven.org, plugins.gradle.org, plugins-artifacts.gradle.org]
    methods: GET
    websocket: false
