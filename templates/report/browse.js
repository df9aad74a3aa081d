// A workspace's own index.html.j2 includes this file by name, so it brings in the scripts that such a page does not know.
{% include "results.js" %}
{% include "address.js" %}
{% include "compare.js" %}
{% include "navigation.js" %}
