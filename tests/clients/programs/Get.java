import java.net.HttpURLConnection;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse.BodyHandlers;

/** Get.java CLASS URL...: prints the status and the body of each answer, on one line. */
public class Get {
    static final String KEY = "Bearer " + System.getenv("BILLING_KEY");

    static String withHttpClient(URI url) throws Exception {
        var request = HttpRequest.newBuilder(url).header("Authorization", KEY).build();
        var answer = HttpClient.newHttpClient().send(request, BodyHandlers.ofString());
        return answer.statusCode() + " " + answer.body();
    }

    static String withUrlConnection(URI url) throws Exception {
        var connection = (HttpURLConnection) url.toURL().openConnection();
        connection.setRequestProperty("Authorization", KEY);
        int status = connection.getResponseCode();
        var body = status < 400 ? connection.getInputStream() : connection.getErrorStream();
        return status + " " + new String(body.readAllBytes());
    }

    public static void main(String[] words) throws Exception {
        for (int i = 1; i < words.length; i++) {
            var url = URI.create(words[i]);
            var line = words[0].equals("HttpClient") ? withHttpClient(url) : withUrlConnection(url);
            System.out.println(line.replace("\n", ""));
        }
    }
}
